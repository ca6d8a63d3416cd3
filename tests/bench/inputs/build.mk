# Builds some of the stb libraries, from Debian's libstb-dev, into one shared library.
LIBRARIES = c_lexer divide ds dxt easy_font hexwave include leakcheck perlin rect_pack sprintf
OBJECTS = $(LIBRARIES:%=%.o)

libstb.so: $(OBJECTS)
	gcc -shared -o $@ $^ -lm

%.o: %.c
	gcc -O2 -fPIC -w -I/bench/stb -c -o $@ $<

$(OBJECTS:.o=.c): %.c:
	printf '#define STB_%s_IMPLEMENTATION\n#include "stb_$*.h"\n' $$(echo $* | tr a-z A-Z) >$@
