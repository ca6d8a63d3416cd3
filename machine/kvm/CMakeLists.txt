target_sources(machine PRIVATE
  mirror.c
  mirror_frames.c
  mirror_tables.c
)
