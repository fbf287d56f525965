"""Waiting for messages."""

import asyncio

import pytest

from rigrun.process.mailbox import sleep_until


@pytest.mark.parametrize("loop_passes", [0, 1, 2])
def test_a_cancellation_that_comes_together_with_a_message_is_not_lost(loop_passes):
    async def cancelled():
        arrived = asyncio.Event()

        async def follow():
            await sleep_until(arrived, 60)
            await asyncio.sleep(5)

        task = asyncio.ensure_future(follow())
        await asyncio.sleep(0.01)
        arrived.set()
        for _ in range(loop_passes):
            await asyncio.sleep(0)
        task.cancel()
        await asyncio.wait([task])
        return task.cancelled()

    assert asyncio.run(cancelled())
