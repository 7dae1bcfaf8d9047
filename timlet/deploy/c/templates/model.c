/* Written by timlet $version. It has the kernels, then the layers' constants, and at the end the network. */
#include "$name.h"

$kernels

$constants

/* Every feature map lies in the arena, and gives up its place once it has been read. */
$arena
#define ARENA(offset) (arena.bytes + (offset))

#ifdef ${NAME}_TRACE
#define DONE(layer, values, bytes) (${name}_trace(layer, values, bytes), $check)
#else
#define DONE(layer, values, bytes) $check
#endif

$functions
