// A tile's state and its count are one word, so neither side needs a fence. Volatile accesses go past L1.
#pragma once

template <typename Word>
__device__ __forceinline__ void publish(Word* word, Word value) {
  *static_cast<volatile Word*>(word) = value;
}

template <typename Word>
__device__ __forceinline__ Word peek(const Word* word) {
  return *static_cast<const volatile Word*>(word);
}
