// For the headers of this name of both rmsnorm and decode_attention.
#include "_ampere.cuh"

static void forget_unpacked(float4&) {}

static float fast_exp2(float power) { return std::exp2(power); }

static void load_once(unsigned (&words)[4], const uint4* address) {
  const uint4 unit = *address;
  std::memcpy(words, &unit, sizeof unit);
}

static unsigned load_now(const int* address) { return *address; }

static unsigned draw_ticket(unsigned* counter, unsigned last) {
  return std::exchange(*counter, *counter >= last ? 0 : *counter + 1);
}
