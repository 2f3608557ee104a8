static void store_release(unsigned long long* word, unsigned long long value) { *word = value; }
static unsigned long long load_acquire(const volatile unsigned long long* word) { return *word; }
