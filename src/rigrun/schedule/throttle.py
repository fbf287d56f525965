"""Choose how many workers share a device, from how busy it is.

Processes take turns on a device. Once it never rests, more workers only make each test longer.
"""

from collections import deque

_WINDOW_SECONDS = 3
_SATURATED = 95
_UNDERUSED = 70


class Throttle:
    """Halves the share while the devices are saturated, and doubles it while they are not."""

    def __init__(self, most: int, start: int = 0) -> None:
        self.share = min(most, start or most)
        self._most = most
        self._least = min(most, 2)
        """With two, one test can prepare its data while the other computes."""
        self._halved = False
        self._readings: deque[tuple[float, float]] = deque()

    def observe(self, now: float, percent: float) -> None:
        """`percent` is the share of the time in which the devices ran kernels."""
        self._readings.append((now, percent))
        if now - self._readings[0][0] < _WINDOW_SECONDS:
            return
        busy, before = [percent for _, percent in self._readings], self.share
        if min(busy) >= _SATURATED:
            self.share, self._halved = max(self._least, self.share // 2), True
        elif sum(busy) / len(busy) < _UNDERUSED:
            self.share = min(self._most, self.share * 2)
            if self._halved:  # That went too far, and is not tried again.
                self._least = self.share
        if self.share == before:
            self._readings.popleft()
        else:
            self._readings.clear()
