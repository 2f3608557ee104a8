static unsigned agreeing(unsigned value, int bit) { return __match_any_sync(~0u, value >> bit & 1); }
