# The guest runs on bare metal, so it takes none of the flags of host programs, such as sanitizers.
set_directory_properties(PROPERTIES COMPILE_OPTIONS "" LINK_OPTIONS "")
set(CMAKE_C_FLAGS "")
set(CMAKE_EXE_LINKER_FLAGS "")

add_executable(compat_guest guest/console.c guest/main.c guest/start.S guest/virtio.c)
target_compile_options(compat_guest PRIVATE
  -Wall -Wextra -Werror -Os -ffreestanding -fno-pie -fno-stack-protector -fcf-protection=none
  -fno-asynchronous-unwind-tables -mgeneral-regs-only -mno-red-zone)
target_link_options(compat_guest PRIVATE
  -static -nostdlib -no-pie -s LINKER:--build-id=none LINKER:-z,noseparate-code)
