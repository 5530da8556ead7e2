/* Assertions, which stay on in every build: a crash is recovered from, and a wrong state is not. */
#pragma once

_Noreturn void assertion_failed(const char *condition, const char *file, int line);

#define ASSERT(condition) ((condition) ? (void)0 : assertion_failed(#condition, __FILE__, __LINE__))
