// Here every earlier block has finished, so a look-back would end at its first word. On a card it often finds a word
// still empty, or with the first of its two values, and so it does here.
#include <cstdlib>
#include <map>

static std::map<const void*, unsigned long long> first_values;

template <typename Word>
static void publish(Word* word, Word value) {
  if (!*word) first_values[word] = value;
  *word = value;
}

template <typename Word>
static Word peek(const Word* word) {
  const int luck = std::rand() % 64;
  return !*word || luck == 0 ? *word : luck < 16 ? 0 : first_values[word];
}
