"""What is built on the compiler."""
