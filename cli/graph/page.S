/* The sources of the HTML report, as three strings. */

.macro string name, files:vararg
    .globl \name
\name:
    .irp file, \files
    .incbin "cli/graph/page/\file"
    .endr
    .byte 0
.endm

    .section .rodata

string page_markup, page.html
string page_style, page.css, graph.css
string page_script, dom.js, model.js, state.js, layout.js, camera.js, graph.js, lists.js, \
    summary.js, details.js, timeline.js, main.js

    .section .note.GNU-stack, "", @progbits
