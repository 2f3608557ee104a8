static unsigned peers(unsigned own) {
  const unsigned* digits = gather(own);
  unsigned lanes = 0;
  for (int lane = 0; lane < 32; ++lane) lanes |= unsigned{digits[lane] == own} << lane;
  return lanes;
}
