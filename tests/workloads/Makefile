# A parallel C build, to be profiled.
VPATH := $(dir $(MAKEFILE_LIST))

all: stacks calls paths split jit crowded life loader threads chain

%: %.c
	gcc -O2 -g -o $@ $< -lm
