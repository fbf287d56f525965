<?xml version="1.0" encoding="utf-8"?>
<testsuites name="rigrun" tests="5" failures="0" errors="1" skipped="0" time="0.459">
<testsuite name="uncollected-3.11-cuda" tests="5" failures="0" errors="1" skipped="0" time="0.459" timestamp="2026-12-25T19:05:51.212778+00:00" hostname="runner"><properties><property name="rigrun" value="{&quot;header&quot;:{&quot;event&quot;:&quot;header&quot;,&quot;cell&quot;:&quot;uncollected-3.11-cuda&quot;,&quot;format&quot;:1,&quot;run&quot;:&quot;e942cf9c4908439cb8c6b0aa743936ae&quot;,&quot;suite&quot;:&quot;uncollected&quot;,&quot;device&quot;:&quot;cuda&quot;,&quot;automatic&quot;:false,&quot;model&quot;:&quot;NVIDIA H100&quot;,&quot;devices&quot;:[&quot;cuda:0&quot;,&quot;cuda:1&quot;],&quot;device_count&quot;:1,&quot;python&quot;:&quot;3.11.7&quot;,&quot;interpreter&quot;:&quot;/opt/venv/bin/python&quot;,&quot;torch&quot;:&quot;&quot;,&quot;abi&quot;:null,&quot;shard&quot;:null,&quot;min_tests&quot;:0,&quot;max_skipped&quot;:null,&quot;runner&quot;:&quot;pytest&quot;,&quot;command&quot;:[&quot;rigrun&quot;,&quot;run&quot;,&quot;uncollected&quot;,&quot;--device&quot;,&quot;cuda&quot;,&quot;--interpreter&quot;,&quot;/opt/venv/bin/python&quot;],&quot;cwd&quot;:&quot;/src/project&quot;,&quot;host&quot;:&quot;runner&quot;,&quot;started&quot;:1798225551.2127776},&quot;selected&quot;:{&quot;event&quot;:&quot;selected&quot;,&quot;root&quot;:&quot;/src/project&quot;},&quot;cases&quot;:[],&quot;notes&quot;:[],&quot;problems&quot;:[],&quot;seconds&quot;:0.459,&quot;folder&quot;:&quot;&quot;,&quot;excused&quot;:{},&quot;regressions&quot;:[]}"></property></properties>
<testcase name="check_unimportable" classname="" time="0.000"><error type="error" message="collection failure: ImportError: no kernels">ImportError while importing test module '/src/project/check_unimportable.py'.
Hint: make sure your test modules/packages have valid Python names.
Traceback:
/opt/python/lib/python3.11/importlib/__init__.py:126: in import_module
    return _bootstrap._gcd_import(name[level:], package, level)
           ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^
check_unimportable.py:1: in &lt;module&gt;
    raise ImportError("no kernels")
E   ImportError: no kernels</error></testcase>
<testcase name="test_metrics" classname="check_green" time="0.003"><properties><property name="metric:loss" value="2.0" /><property name="metric:throughput" value="100" /></properties></testcase>
<testcase name="test_add" classname="check_green" time="0.001" />
<testcase name="test_mul" classname="check_green" time="0.001" />
<testcase name="test_norm" classname="check_green" time="0.001" />
</testsuite>
</testsuites>
