<?xml version="1.0" encoding="utf-8"?>
<testsuites name="rigrun" tests="3" failures="0" errors="2" skipped="0" time="3.059">
<testsuite name="waiting-3.11-cuda" tests="3" failures="0" errors="2" skipped="0" time="3.059" timestamp="2026-12-25T19:05:54.711590+00:00" hostname="runner"><properties><property name="rigrun" value="{&quot;header&quot;:{&quot;event&quot;:&quot;header&quot;,&quot;cell&quot;:&quot;waiting-3.11-cuda&quot;,&quot;format&quot;:1,&quot;run&quot;:&quot;41e6c8856dd54c20b5c44989cd03fe17&quot;,&quot;suite&quot;:&quot;waiting&quot;,&quot;device&quot;:&quot;cuda&quot;,&quot;automatic&quot;:false,&quot;model&quot;:&quot;NVIDIA H100&quot;,&quot;devices&quot;:[&quot;cuda:0&quot;,&quot;cuda:1&quot;],&quot;device_count&quot;:1,&quot;python&quot;:&quot;3.11.7&quot;,&quot;interpreter&quot;:&quot;/opt/venv/bin/python&quot;,&quot;torch&quot;:&quot;&quot;,&quot;abi&quot;:null,&quot;shard&quot;:null,&quot;min_tests&quot;:0,&quot;max_skipped&quot;:null,&quot;runner&quot;:&quot;pytest&quot;,&quot;command&quot;:[&quot;rigrun&quot;,&quot;run&quot;,&quot;waiting&quot;,&quot;--device&quot;,&quot;cuda&quot;,&quot;--interpreter&quot;,&quot;/opt/venv/bin/python&quot;],&quot;cwd&quot;:&quot;/src/project&quot;,&quot;host&quot;:&quot;runner&quot;,&quot;started&quot;:1798225554.7115903},&quot;selected&quot;:{&quot;event&quot;:&quot;selected&quot;,&quot;root&quot;:&quot;/src/project&quot;},&quot;cases&quot;:[],&quot;notes&quot;:[],&quot;problems&quot;:[{&quot;event&quot;:&quot;problem&quot;,&quot;text&quot;:&quot;the suite passed its limit of 3s&quot;}],&quot;seconds&quot;:3.059,&quot;folder&quot;:&quot;&quot;,&quot;excused&quot;:{},&quot;regressions&quot;:[]}"></property></properties>
<testcase name="test_before" classname="check_waiting" time="0.002" />
<testcase name="test_waits" classname="check_waiting" time="2.632"><error type="timeout" message="timed out: the suite passed its limit of 3s">timed out: the suite passed its limit of 3s</error><system-out>Fatal Python error: Aborted

Current thread 0x00007f35d9a89b80 (most recent call first):
  File "/src/project/check_waiting.py", line 12 in test_waits
  File "/opt/venv/lib/python3.11/site-packages/_pytest/python.py", line 187 in pytest_pyfunc_call
  File "/opt/venv/lib/python3.11/site-packages/pluggy/_execution.py", line 147 in _multicall
  File "/opt/venv/lib/python3.11/site-packages/pluggy/_manager.py", line 183 in _hookexec
  File "/opt/venv/lib/python3.11/site-packages/pluggy/_caller.py", line 197 in __call__
  File "/opt/venv/lib/python3.11/site-packages/_pytest/python.py", line 1798 in runtest
  File "/opt/venv/lib/python3.11/site-packages/_pytest/runner.py", line 184 in pytest_runtest_call
  File "/opt/venv/lib/python3.11/site-packages/pluggy/_execution.py", line 147 in _multicall
  File "/opt/venv/lib/python3.11/site-packages/pluggy/_manager.py", line 183 in _hookexec
  File "/opt/venv/lib/python3.11/site-packages/pluggy/_caller.py", line 197 in __call__
  File "/opt/venv/lib/python3.11/site-packages/_pytest/runner.py", line 250 in &lt;lambda&gt;
  File "/opt/venv/lib/python3.11/site-packages/_pytest/runner.py", line 361 in from_call
  File "/opt/venv/lib/python3.11/site-packages/_pytest/runner.py", line 249 in call_and_report
  File "/opt/venv/lib/python3.11/site-packages/_pytest/runner.py", line 139 in runtestprotocol
  File "/opt/venv/lib/python3.11/site-packages/_pytest/runner.py", line 118 in pytest_runtest_protocol
  File "/opt/venv/lib/python3.11/site-packages/pluggy/_execution.py", line 147 in _multicall
  File "/opt/venv/lib/python3.11/site-packages/pluggy/_manager.py", line 183 in _hookexec
  File "/opt/venv/lib/python3.11/site-packages/pluggy/_caller.py", line 197 in __call__
  File "/opt/rigrun/agent/worker.py", line 108 in _protocol
  File "/opt/rigrun/agent/worker.py", line 87 in _run
  File "/opt/rigrun/agent/worker.py", line 57 in work
  File "/opt/rigrun/agent/host.py", line 72 in pytest_runtestloop
  File "/opt/venv/lib/python3.11/site-packages/pluggy/_execution.py", line 147 in _multicall
  File "/opt/venv/lib/python3.11/site-packages/pluggy/_manager.py", line 183 in _hookexec
  File "/opt/venv/lib/python3.11/site-packages/pluggy/_caller.py", line 197 in __call__
  File "/opt/venv/lib/python3.11/site-packages/_pytest/main.py", line 387 in _main
  File "/opt/venv/lib/python3.11/site-packages/_pytest/main.py", line 333 in wrap_session
  File "/opt/venv/lib/python3.11/site-packages/_pytest/main.py", line 380 in pytest_cmdline_main
  File "/opt/venv/lib/python3.11/site-packages/pluggy/_execution.py", line 147 in _multicall
  File "/opt/venv/lib/python3.11/site-packages/pluggy/_manager.py", line 183 in _hookexec
  File "/opt/venv/lib/python3.11/site-packages/pluggy/_caller.py", line 197 in __call__
  File "/opt/venv/lib/python3.11/site-packages/_pytest/config/__init__.py", line 262 in _main
  File "/opt/venv/lib/python3.11/site-packages/_pytest/config/__init__.py", line 231 in main
  File "/opt/rigrun/agent/host.py", line 139 in main
  File "/opt/rigrun/agent/__main__.py", line 18 in main
  File "/opt/rigrun/agent/__main__.py", line 22 in &lt;module&gt;
</system-out></testcase>
<testcase name="test_after" classname="check_waiting" time="0.000"><error type="not-run" message="not run: the run ended first" /></testcase>
</testsuite>
</testsuites>
