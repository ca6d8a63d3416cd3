# For gdb, when it debugs a recount replay: `source` this file, or copy it into ~/.gdbinit.

# A monitor command can move the replay, and gdb's protocol has no way to say so.
define hookpost-monitor
  maintenance flush register-cache
  maintenance flush dcache
end
