<?xml version='1.0' encoding='utf-8'?>
<testsuites name="kbench" tests="2" failures="0" errors="0" skipped="0">
  <testsuite name="night-suite-v1.toml --impl plain" timestamp="2026-12-26T17:26:16" tests="2" failures="0" errors="0" skipped="0">
    <testcase classname="scale.plain" name="size=64">
      <system-out>tonight 5.30 ms, verdict new</system-out>
    </testcase>
    <testcase classname="scale.plain" name="size=128">
      <system-out>tonight 5.26 ms, verdict new</system-out>
    </testcase>
  </testsuite>
</testsuites>
