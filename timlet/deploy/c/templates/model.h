/* Written by timlet $version. All memory is static, so make one call at a time. */
#ifndef TIMLET_MODEL_${NAME}_H
#define TIMLET_MODEL_${NAME}_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

$declarations

/* If ${NAME}_TRACE is defined, you write this function, and it gets each layer's output, perhaps in several pieces.
 * Append them to <layer>.bin for `timlet compare`. */
void ${name}_trace(const char *layer, const void *values, int32_t bytes);

#ifdef __cplusplus
}
#endif

#endif
