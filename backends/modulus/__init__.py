"""The modulus program, whose dual is the best linear estimate of one number."""
