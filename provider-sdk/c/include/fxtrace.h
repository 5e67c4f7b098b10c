/* fxtrace for C99 and C++11, with GCC or Clang.
 *
 *     fxtrace_init();
 *     FXTRACE_DURATION("db", "query", fxtrace_i64("rows", rows), fxtrace_str("sql", sql));
 *
 * Every event takes a category, a name and up to 15 arguments. The category is a string literal. The
 * name is a literal, which is stored once, or any C string. Names, ids and arguments are evaluated only
 * while a recording wants the category, and are copied at once.
 *
 * Defining FXTRACE_DISABLED compiles all of it away, and the program needs no library.
 * Names that end in an underscore are for the macros' own use.
 */
#ifndef FXTRACE_H
#define FXTRACE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
#include <initializer_list>
#define FXTRACE_NULL_ nullptr
#define FXTRACE_CAST_(type, value) static_cast<type>(value)
#define FXTRACE_ADDRESS_(pointer) reinterpret_cast<uintptr_t>(pointer)
extern "C" {
#else
#define FXTRACE_NULL_ NULL
#define FXTRACE_CAST_(type, value) ((type)(value))
#define FXTRACE_ADDRESS_(pointer) ((uintptr_t)(pointer))
#endif

#define FXTRACE_INLINE_ static inline __attribute__((always_inline, unused))

/* A named timeline that any thread can write to, such as a queue or a device. */
typedef struct fxtrace_track fxtrace_track_t;

/* A span that has begun, or 0 if it is not being recorded. */
typedef uint64_t fxtrace_span_t;

#ifndef FXTRACE_DISABLED

/* Makes this process traceable. It never fails, and does nothing when repeated. */
void fxtrace_init(void);

/* The same, with the provider's name and the most bytes that may await the manager. NULL and 0 give the
 * defaults. */
void fxtrace_init_with(const char *name, uint64_t buffer_bytes);

/* An id for a flow or an async span that no other call in any process gives. */
uint64_t fxtrace_new_id(void);

/* Names this thread in traces, with up to 64 bytes. */
void fxtrace_set_thread_name(const char *name);

/* Makes a track whose name is up to 64 bytes of `name`. */
fxtrace_track_t *fxtrace_track_new(const char *name);

/* Frees a track that no thread is using. NULL is ignored. */
void fxtrace_track_free(fxtrace_track_t *track);

#else

FXTRACE_INLINE_ void fxtrace_init(void) {}
FXTRACE_INLINE_ void fxtrace_init_with(const char *name, uint64_t bytes) { (void)name, (void)bytes; }
FXTRACE_INLINE_ uint64_t fxtrace_new_id(void) { return 0; }
FXTRACE_INLINE_ void fxtrace_set_thread_name(const char *name) { (void)name; }
FXTRACE_INLINE_ fxtrace_track_t *fxtrace_track_new(const char *name) { return (void)name, FXTRACE_NULL_; }
FXTRACE_INLINE_ void fxtrace_track_free(fxtrace_track_t *track) { (void)track; }

#endif

/* ---- Events. The first of each `...` is the name, and the rest are arguments. ---- */

/* Whether a recording wants the category. With no recording it is two loads, inline. */
#define FXTRACE_ENABLED(category)                                                                  \
    __extension__({                                                                                \
        static fxtrace_site_t fxtrace_site_;                                                       \
        FXTRACE_IS_ON_(category, "", false);                                                       \
    })

/* A span from here to the end of the enclosing block. */
#define FXTRACE_DURATION(category, ...)                                                            \
    fxtrace_span_t FXTRACE_JOIN_(fxtrace_scope_, __COUNTER__)                                      \
        __attribute__((cleanup(fxtrace_end), unused)) = FXTRACE_BEGIN(category, __VA_ARGS__)

/* Begins a span, and gives the fxtrace_span_t that this thread must end. */
#define FXTRACE_BEGIN(category, ...) FXTRACE_BEGIN_(category, __VA_ARGS__, fxtrace_last_())

/* Ends the span at `span` and adds arguments to it. See fxtrace_end. */
#define FXTRACE_END_WITH(span, ...) FXTRACE_END_(FXTRACE_NULL_, span, __VA_ARGS__, fxtrace_last_())

/* A moment. */
#define FXTRACE_INSTANT(category, ...) FXTRACE_INSTANT_ON(FXTRACE_NULL_, category, __VA_ARGS__)

/* A sample of each argument that is a number. */
#define FXTRACE_COUNTER(category, ...) FXTRACE_WITH_DETAIL_(1, 0, false, category, __VA_ARGS__)

/* A moment that fires `--trigger alert:NAME`, whichever categories are being recorded. */
#define FXTRACE_ALERT(category, ...) FXTRACE_WITH_DETAIL_(0, 2, true, category, __VA_ARGS__)

/* `length` bytes of any size, which `trace dump --blobs` gets back. */
#define FXTRACE_BLOB(category, name, data, length)                                                 \
    do {                                                                                           \
        static fxtrace_site_t fxtrace_site_;                                                       \
        if (FXTRACE_IS_ON_(category, name, false))                                                 \
            fxtrace_blob_(&fxtrace_site_, name, data, length);                                     \
    } while (0)

/* A span that may overlap others and cross threads. The first of the `...` is its id, from
 * fxtrace_new_id. All of a span's events must have the same category, name and id. */
#define FXTRACE_ASYNC_BEGIN(category, name, ...) FXTRACE_WITH_ID_(5, category, name, __VA_ARGS__)
#define FXTRACE_ASYNC_INSTANT(category, name, ...) FXTRACE_WITH_ID_(6, category, name, __VA_ARGS__)
#define FXTRACE_ASYNC_END(category, name, ...) FXTRACE_WITH_ID_(7, category, name, __VA_ARGS__)

/* An arrow between the enclosing spans, across threads or processes. The first of the `...` is its id. */
#define FXTRACE_FLOW_BEGIN(category, name, ...) FXTRACE_WITH_ID_(8, category, name, __VA_ARGS__)
#define FXTRACE_FLOW_STEP(category, name, ...) FXTRACE_WITH_ID_(9, category, name, __VA_ARGS__)
#define FXTRACE_FLOW_END(category, name, ...) FXTRACE_WITH_ID_(10, category, name, __VA_ARGS__)

/* Events on a track, or on this thread if it is NULL. Any thread may end a track's span. */
#define FXTRACE_BEGIN_ON(track, category, ...)                                                     \
    FXTRACE_EVENT_(track, 2, 0, false, category, __VA_ARGS__, fxtrace_last_())
#define FXTRACE_END_ON(track, span) FXTRACE_END_(track, span, fxtrace_last_())
#define FXTRACE_INSTANT_ON(track, category, ...)                                                   \
    ((void)FXTRACE_EVENT_(track, 0, 0, false, category, __VA_ARGS__, fxtrace_last_()))

/* ---- Arguments. Keys and text are C strings, and need only last for the event. ---- */

typedef struct fxtrace_argument {
    const char *key_;
    uint32_t key_length_;
    uint32_t kind_;
    uint64_t bits_;
    const void *data_;
} fxtrace_argument_t;

FXTRACE_INLINE_ fxtrace_argument_t fxtrace_argument_(const char *key, uint32_t kind, uint64_t bits,
                                                     const void *data) {
    const char *text = key ? key : "";
    fxtrace_argument_t made = {text, FXTRACE_CAST_(uint32_t, __builtin_strlen(text)), kind, bits, data};
    return made;
}

FXTRACE_INLINE_ fxtrace_argument_t fxtrace_null(const char *key) {
    return fxtrace_argument_(key, 0, 0, FXTRACE_NULL_);
}
FXTRACE_INLINE_ fxtrace_argument_t fxtrace_i32(const char *key, int32_t value) {
    return fxtrace_argument_(key, 1, FXTRACE_CAST_(uint64_t, value), FXTRACE_NULL_);
}
FXTRACE_INLINE_ fxtrace_argument_t fxtrace_u32(const char *key, uint32_t value) {
    return fxtrace_argument_(key, 2, value, FXTRACE_NULL_);
}
FXTRACE_INLINE_ fxtrace_argument_t fxtrace_i64(const char *key, int64_t value) {
    return fxtrace_argument_(key, 3, FXTRACE_CAST_(uint64_t, value), FXTRACE_NULL_);
}
FXTRACE_INLINE_ fxtrace_argument_t fxtrace_u64(const char *key, uint64_t value) {
    return fxtrace_argument_(key, 4, value, FXTRACE_NULL_);
}
FXTRACE_INLINE_ fxtrace_argument_t fxtrace_double(const char *key, double value) {
    uint64_t bits;
    __builtin_memcpy(&bits, &value, sizeof bits);
    return fxtrace_argument_(key, 5, bits, FXTRACE_NULL_);
}
/* Text of a known length, which need not end in a zero byte. */
FXTRACE_INLINE_ fxtrace_argument_t fxtrace_strn(const char *key, const char *text, size_t length) {
    return fxtrace_argument_(key, 6, length, text);
}
/* A NULL text is recorded as null. */
FXTRACE_INLINE_ fxtrace_argument_t fxtrace_str(const char *key, const char *text) {
    return text ? fxtrace_strn(key, text, __builtin_strlen(text)) : fxtrace_null(key);
}
FXTRACE_INLINE_ fxtrace_argument_t fxtrace_pointer(const char *key, const void *value) {
    return fxtrace_argument_(key, 7, FXTRACE_ADDRESS_(value), FXTRACE_NULL_);
}
/* A process or thread id. */
FXTRACE_INLINE_ fxtrace_argument_t fxtrace_koid(const char *key, uint64_t value) {
    return fxtrace_argument_(key, 8, value, FXTRACE_NULL_);
}
FXTRACE_INLINE_ fxtrace_argument_t fxtrace_bool(const char *key, bool value) {
    return fxtrace_argument_(key, 9, value, FXTRACE_NULL_);
}
FXTRACE_INLINE_ fxtrace_argument_t fxtrace_bytes(const char *key, const void *data, size_t length) {
    return fxtrace_argument_(key, 10, length, data);
}

/* ---- What the macros expand to. Kinds of event and of argument have their numbers in FXT. ---- */

/* It points into the library, and nothing points to it, so a plugin may be unloaded. */
typedef struct fxtrace_site {
    const uint32_t *switch_;
    const uint32_t *state_;
    uint16_t indexes_[3];
} fxtrace_site_t;

#ifndef FXTRACE_DISABLED
#define FXTRACE_COMPILED_IN_ true
#else
#define FXTRACE_COMPILED_IN_ false
#endif

bool fxtrace_resolve_(fxtrace_site_t *site, const char *category, const char *literal_name,
                      bool is_alert) __attribute__((cold));
fxtrace_span_t fxtrace_write_(fxtrace_site_t *site, fxtrace_track_t *track, uint32_t kind,
                              const char *name, uint64_t detail, const fxtrace_argument_t *arguments);
fxtrace_span_t fxtrace_begin_(fxtrace_site_t *site, const char *name,
                              const fxtrace_argument_t *arguments);
void fxtrace_end_(fxtrace_span_t span);
void fxtrace_end_with_(fxtrace_track_t *track, fxtrace_span_t span, const fxtrace_argument_t *arguments);
void fxtrace_blob_(fxtrace_site_t *site, const char *name, const void *data, size_t length);

/* Ends a span of this thread and clears `span`, so that ending it again does nothing. */
FXTRACE_INLINE_ void fxtrace_end(fxtrace_span_t *span) {
    if (FXTRACE_COMPILED_IN_ && *span)
        fxtrace_end_(*span);
    *span = 0;
}

FXTRACE_INLINE_ fxtrace_argument_t fxtrace_last_(void) {
    fxtrace_argument_t last = {FXTRACE_NULL_, 0, 0, 0, FXTRACE_NULL_};
    return last;
}

/* The switch is 0 with no recording. Its XOR with the state is 0 if the site is off, 1 to 3 if it is
 * on, and more if the recordings have changed. */
FXTRACE_INLINE_ bool fxtrace_site_enabled_(fxtrace_site_t *site, const char *category,
                                           const char *literal_name, bool is_alert) {
    const uint32_t *where = __atomic_load_n(&site->switch_, __ATOMIC_RELAXED);
    if (__builtin_expect(!!where, 1)) {
        uint32_t value = __atomic_load_n(where, __ATOMIC_RELAXED);
        if (__builtin_expect(!value, 1))
            return false;
        /* Pairs with the library's store once it has filled in the site. */
        where = __atomic_load_n(&site->state_, __ATOMIC_ACQUIRE);
        if (where && (value ^= __atomic_load_n(where, __ATOMIC_RELAXED)) <= 3)
            return value != 0;
    }
    return fxtrace_resolve_(site, category, literal_name, is_alert);
}

/* Each category is also put in a linker section, so that `trace list` shows it before its first event.
 * The assembler does that, since C++ compilers refuse the section attribute in inline functions. */
#define FXTRACE_SECTION_(contents) ".pushsection fxtrace_categories,\"a\"\n" contents "\n.byte 0\n.popsection"

#ifndef FXTRACE_DISABLED
#define FXTRACE_LIST_CATEGORY_(category) __asm__ __volatile__(FXTRACE_SECTION_(".ascii " FXTRACE_QUOTE_(category)))
#define FXTRACE_QUOTE_(text) #text

extern const char __start_fxtrace_categories[] __attribute__((weak, visibility("hidden")));
extern const char __stop_fxtrace_categories[] __attribute__((weak, visibility("hidden")));
void fxtrace_list_categories_(const char *start, const char *end);

/* Each program and shared library has a section of its own. */
static __attribute__((constructor, unused)) void fxtrace_list_own_categories_(void) {
    __asm__ __volatile__(FXTRACE_SECTION_(""));
    fxtrace_list_categories_(__start_fxtrace_categories, __stop_fxtrace_categories);
}
#else
#define FXTRACE_LIST_CATEGORY_(category) (void)0
#endif

#define FXTRACE_JOIN_(left, right) FXTRACE_PASTE_(left, right)
#define FXTRACE_PASTE_(left, right) left##right

/* After inlining, a parameter can be a different constant in each caller, so the spelling counts too. */
#define FXTRACE_IF_LITERAL_(name) (#name[0] == '"' && __builtin_constant_p(name) ? (name) : "")

#define FXTRACE_IS_ON_(category, name, is_alert)                                                   \
    (FXTRACE_COMPILED_IN_ && __extension__({                                                       \
         FXTRACE_LIST_CATEGORY_(category);                                                         \
         fxtrace_site_enabled_(&fxtrace_site_, "" category, FXTRACE_IF_LITERAL_(name), is_alert);  \
     }))

/* The list is made inside the call, so that C++ temporaries outlive it. */
#ifdef __cplusplus
#define FXTRACE_LIST_(...) std::initializer_list<fxtrace_argument_t>{__VA_ARGS__}.begin()
#else
#define FXTRACE_LIST_(...) ((const fxtrace_argument_t[]){__VA_ARGS__})
#endif

#define FXTRACE_BEGIN_(category, name, ...)                                                        \
    __extension__({                                                                                \
        static fxtrace_site_t fxtrace_site_;                                                       \
        FXTRACE_IS_ON_(category, name, false)                                                      \
            ? fxtrace_begin_(&fxtrace_site_, name, FXTRACE_LIST_(__VA_ARGS__))                     \
            : 0;                                                                                   \
    })

#define FXTRACE_END_(track, span, ...)                                                             \
    do {                                                                                           \
        fxtrace_span_t *fxtrace_ending_ = (span);                                                  \
        if (FXTRACE_COMPILED_IN_ && *fxtrace_ending_)                                              \
            fxtrace_end_with_(track, *fxtrace_ending_, FXTRACE_LIST_(__VA_ARGS__));                \
        *fxtrace_ending_ = 0;                                                                      \
    } while (0)

#define FXTRACE_EVENT_(track, kind, detail, is_alert, category, name, ...)                         \
    __extension__({                                                                                \
        static fxtrace_site_t fxtrace_site_;                                                       \
        FXTRACE_IS_ON_(category, name, is_alert)                                                   \
            ? fxtrace_write_(&fxtrace_site_, track, kind, name, detail, FXTRACE_LIST_(__VA_ARGS__)) \
            : 0;                                                                                   \
    })

#define FXTRACE_WITH_DETAIL_(kind, detail, is_alert, category, ...)                                \
    ((void)FXTRACE_EVENT_(FXTRACE_NULL_, kind, detail, is_alert, category, __VA_ARGS__, fxtrace_last_()))

#define FXTRACE_WITH_ID_(kind, category, name, ...)                                                \
    FXTRACE_SPLIT_ID_(kind, category, name, __VA_ARGS__, fxtrace_last_())
#define FXTRACE_SPLIT_ID_(kind, category, name, id, ...)                                           \
    ((void)FXTRACE_EVENT_(FXTRACE_NULL_, kind, id, false, category, name, __VA_ARGS__))

#ifdef __cplusplus
}
#endif

#endif
