// fxtrace for C++11: guards, and arguments whose types are deduced. The macros are in fxtrace.h.
#ifndef FXTRACE_HPP
#define FXTRACE_HPP

#include "fxtrace.h"

#include <memory>
#include <string>
#include <type_traits>
#if __cplusplus >= 201703L
#include <string_view>
#endif

// Begins a span and gives its guard: `auto span = FXTRACE_SPAN("db", "query");`
#define FXTRACE_SPAN(category, ...) ::fxtrace::Span(FXTRACE_BEGIN(category, __VA_ARGS__))

namespace fxtrace {

// Ends a span when destroyed, which must be on the thread that began it.
class Span {
  public:
    Span() noexcept = default;
    explicit Span(fxtrace_span_t span) noexcept : span_(span) {}
    Span(Span &&other) noexcept : span_(other.release()) {}
    ~Span() { end(); }

    Span &operator=(Span &&other) noexcept {
        fxtrace_span_t taken = other.release();
        end();
        span_ = taken;
        return *this;
    }

    // Ends the span early. Ending it again does nothing.
    void end() noexcept { fxtrace_end(&span_); }

    // The same, and adds arguments to it.
    template <typename... Arguments> void end(const Arguments &...arguments) noexcept {
        FXTRACE_END_WITH(&span_, arguments...);
    }

  private:
    fxtrace_span_t release() noexcept {
        fxtrace_span_t span = span_;
        span_ = 0;
        return span;
    }

    fxtrace_span_t span_ = 0;
};

struct TrackDeleter {
    void operator()(fxtrace_track_t *track) const noexcept { fxtrace_track_free(track); }
};

// Owns a track. The macros take its `get()`.
using Track = std::unique_ptr<fxtrace_track_t, TrackDeleter>;

inline Track track(const char *name) { return Track(fxtrace_track_new(name)); }

// An argument of the type that suits `value`.
inline fxtrace_argument_t arg(const char *key, bool value) { return fxtrace_bool(key, value); }
inline fxtrace_argument_t arg(const char *key, double value) { return fxtrace_double(key, value); }
inline fxtrace_argument_t arg(const char *key, std::nullptr_t) { return fxtrace_null(key); }
inline fxtrace_argument_t arg(const char *key, const char *value) { return fxtrace_str(key, value); }
inline fxtrace_argument_t arg(const char *key, const void *value) {
    return fxtrace_pointer(key, value);
}
inline fxtrace_argument_t arg(const char *key, const std::string &value) {
    return fxtrace_strn(key, value.data(), value.size());
}
#if __cplusplus >= 201703L
inline fxtrace_argument_t arg(const char *key, std::string_view value) {
    return fxtrace_strn(key, value.data(), value.size());
}
#endif

template <typename T, typename std::enable_if<std::is_integral<T>::value, int>::type = 0>
fxtrace_argument_t arg(const char *key, T value) {
    static_assert(sizeof(T) <= 8, "an argument has at most 64 bits");
    if (std::is_signed<T>::value) {
        return sizeof(T) <= 4 ? fxtrace_i32(key, static_cast<int32_t>(value))
                              : fxtrace_i64(key, static_cast<int64_t>(value));
    }
    return sizeof(T) <= 4 ? fxtrace_u32(key, static_cast<uint32_t>(value))
                          : fxtrace_u64(key, static_cast<uint64_t>(value));
}

template <typename T, typename std::enable_if<std::is_enum<T>::value, int>::type = 0>
fxtrace_argument_t arg(const char *key, T value) {
    return arg(key, static_cast<typename std::underlying_type<T>::type>(value));
}

} // namespace fxtrace

#endif
