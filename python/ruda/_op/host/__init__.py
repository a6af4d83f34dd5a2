"""The compiler for the CPU and CUDA. It runs in a child process, and only it imports TVM."""
