<?xml version='1.0' encoding='utf-8'?>
<testsuites name="kbench" tests="2" failures="1" errors="0" skipped="0">
  <testsuite name="night-suite-v1.toml --impl plain" timestamp="2026-12-26T17:26:53" tests="2" failures="1" errors="0" skipped="0">
    <testcase classname="scale.plain" name="size=128">
      <failure type="slower" message="baseline 5.25 ms, tonight 50.3 ms, change +858%, margin 25.0%, verdict slower">measured again in 6 new processes
nothing else that kbench records differs</failure>
    </testcase>
    <testcase classname="scale.plain" name="size=64">
      <system-out>baseline 5.51 ms, tonight 6.06 ms, change +10.1%, margin 48.2%, verdict same (noisy)</system-out>
    </testcase>
  </testsuite>
</testsuites>
