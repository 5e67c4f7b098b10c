// The two ends of a span, as LTTng-UST tracepoints. LTTng reads this file several times.
#undef TRACEPOINT_PROVIDER
#define TRACEPOINT_PROVIDER bench
#undef TRACEPOINT_INCLUDE
#define TRACEPOINT_INCLUDE "tracepoints.h"

#if !defined(TRACEPOINTS_H) || defined(TRACEPOINT_HEADER_MULTI_READ)
#define TRACEPOINTS_H
#include <lttng/tracepoint.h>
TRACEPOINT_EVENT(bench, begin, TP_ARGS(), TP_FIELDS())
TRACEPOINT_EVENT(bench, begin_with_arguments, TP_ARGS(long, n, const char *, text),
                 TP_FIELDS(ctf_integer(long, n, n) ctf_string(text, text)))
TRACEPOINT_EVENT(bench, end, TP_ARGS(), TP_FIELDS())
#endif

#include <lttng/tracepoint-event.h>
