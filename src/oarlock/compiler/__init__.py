"""The loop IR, tensor expressions and schedules, and the way from them to native code."""
