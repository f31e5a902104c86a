CFLAGS = -O3 -march=native -Wall

libgemm.so: gemm.c Makefile
	$(CC) $(CFLAGS) -shared -fPIC -o $@ gemm.c
