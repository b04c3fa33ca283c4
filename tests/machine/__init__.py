"""What the tests of the CPU's machine code share."""
