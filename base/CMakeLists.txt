recount_layer(base
  alloc.c
  buffer.c
  cursor.c
  error.c
  escape.c
)
