<?xml version="1.0" encoding="utf-8"?>
<testsuites name="rigrun" tests="13" failures="4" errors="1" skipped="1" time="1.459">
<testsuite name="green-3.11-cuda" tests="4" failures="0" errors="0" skipped="0" time="0.464" timestamp="2026-12-25T19:06:00.786065+00:00" hostname="runner"><properties><property name="rigrun" value="{&quot;header&quot;:{&quot;event&quot;:&quot;header&quot;,&quot;cell&quot;:&quot;green-3.11-cuda&quot;,&quot;format&quot;:1,&quot;run&quot;:&quot;df406b541acf44c4a3ebb99be78b658e&quot;,&quot;suite&quot;:&quot;green&quot;,&quot;device&quot;:&quot;cuda&quot;,&quot;automatic&quot;:false,&quot;model&quot;:&quot;NVIDIA H100&quot;,&quot;devices&quot;:[&quot;cuda:0&quot;,&quot;cuda:1&quot;],&quot;device_count&quot;:1,&quot;python&quot;:&quot;3.11.7&quot;,&quot;interpreter&quot;:&quot;/opt/venv/bin/python&quot;,&quot;torch&quot;:&quot;&quot;,&quot;abi&quot;:null,&quot;shard&quot;:null,&quot;min_tests&quot;:4,&quot;max_skipped&quot;:null,&quot;runner&quot;:&quot;pytest&quot;,&quot;command&quot;:[&quot;rigrun&quot;,&quot;run&quot;,&quot;green&quot;,&quot;--device&quot;,&quot;cuda&quot;,&quot;--interpreter&quot;,&quot;/opt/venv/bin/python&quot;],&quot;cwd&quot;:&quot;/src/project&quot;,&quot;host&quot;:&quot;runner&quot;,&quot;started&quot;:1798225560.7860649},&quot;selected&quot;:{&quot;event&quot;:&quot;selected&quot;,&quot;root&quot;:&quot;/src/project&quot;},&quot;cases&quot;:[],&quot;notes&quot;:[],&quot;problems&quot;:[],&quot;seconds&quot;:0.464,&quot;folder&quot;:&quot;&quot;,&quot;excused&quot;:{},&quot;regressions&quot;:[]}"></property></properties>
<testcase name="test_metrics" classname="check_green" time="0.003"><properties><property name="metric:loss" value="2.0" /><property name="metric:throughput" value="100" /></properties></testcase>
<testcase name="test_add" classname="check_green" time="0.001" />
<testcase name="test_mul" classname="check_green" time="0.001" />
<testcase name="test_norm" classname="check_green" time="0.001" />
</testsuite>
<testsuite name="mixed-3.11-cuda" tests="9" failures="4" errors="1" skipped="1" time="0.995" timestamp="2026-12-25T19:06:01.330558+00:00" hostname="runner"><properties><property name="rigrun" value="{&quot;header&quot;:{&quot;event&quot;:&quot;header&quot;,&quot;cell&quot;:&quot;mixed-3.11-cuda&quot;,&quot;format&quot;:1,&quot;run&quot;:&quot;39bed91357c5490b8988f4f618144cf0&quot;,&quot;suite&quot;:&quot;mixed&quot;,&quot;device&quot;:&quot;cuda&quot;,&quot;automatic&quot;:false,&quot;model&quot;:&quot;NVIDIA H100&quot;,&quot;devices&quot;:[&quot;cuda:0&quot;,&quot;cuda:1&quot;],&quot;device_count&quot;:1,&quot;python&quot;:&quot;3.11.7&quot;,&quot;interpreter&quot;:&quot;/opt/venv/bin/python&quot;,&quot;torch&quot;:&quot;&quot;,&quot;abi&quot;:null,&quot;shard&quot;:null,&quot;min_tests&quot;:0,&quot;max_skipped&quot;:null,&quot;runner&quot;:&quot;pytest&quot;,&quot;command&quot;:[&quot;rigrun&quot;,&quot;run&quot;,&quot;mixed&quot;,&quot;--device&quot;,&quot;cuda&quot;,&quot;--interpreter&quot;,&quot;/opt/venv/bin/python&quot;],&quot;cwd&quot;:&quot;/src/project&quot;,&quot;host&quot;:&quot;runner&quot;,&quot;started&quot;:1798225561.3305576},&quot;selected&quot;:{&quot;event&quot;:&quot;selected&quot;,&quot;excluded&quot;:2,&quot;root&quot;:&quot;/src/project&quot;},&quot;cases&quot;:[],&quot;notes&quot;:[],&quot;problems&quot;:[],&quot;seconds&quot;:0.995,&quot;folder&quot;:&quot;&quot;,&quot;excused&quot;:{&quot;check_mixed.test_known[1]&quot;:&quot;Überlauf&quot;,&quot;check_mixed.test_known[2]&quot;:&quot;Überlauf&quot;,&quot;check_mixed.test_known_crash&quot;:&quot;The driver dies&quot;},&quot;regressions&quot;:[]}"></property></properties>
<testcase name="test_slow" classname="check_mixed" time="0.203" />
<testcase name="test_flaky" classname="check_mixed" time="0.002"><flakyFailure message="Failed: the first attempt" /></testcase>
<testcase name="test_fails" classname="check_mixed" time="0.002"><failure type="failure" message="Failed: größer als 1">check_mixed.py:23: in test_fails
    pytest.fail("größer als 1")
E   Failed: größer als 1</failure><rerunFailure message="Failed: größer als 1" /></testcase>
<testcase name="test_expired" classname="check_mixed" time="0.001"><failure type="failure" message="Failed: no longer excused">check_mixed.py:27: in test_expired
    pytest.fail("no longer excused")
E   Failed: no longer excused</failure><rerunFailure message="Failed: no longer excused" /></testcase>
<testcase name="test_skips" classname="check_mixed" time="0.001"><skipped type="skipped" message="not here" /></testcase>
<testcase name="test_fixed" classname="check_mixed" time="0.001" />
<testcase name="test_known[1]" classname="check_mixed" time="0.004"><failure type="failure" message="Failed: overflow">check_mixed.py:40: in test_known
    pytest.fail("overflow")
E   Failed: overflow</failure><rerunFailure message="Failed: overflow" /></testcase>
<testcase name="test_known[2]" classname="check_mixed" time="0.002"><failure type="failure" message="Failed: overflow">check_mixed.py:40: in test_known
    pytest.fail("overflow")
E   Failed: overflow</failure><rerunFailure message="Failed: overflow" /></testcase>
<testcase name="test_known_crash" classname="check_mixed" time="0.009"><error type="crash" message="crashed: the process was killed by SIGKILL">crashed: the process was killed by SIGKILL</error><system-out>
check_mixed.py </system-out><rerunFailure message="crashed: the process was killed by SIGKILL" /></testcase>
</testsuite>
</testsuites>
