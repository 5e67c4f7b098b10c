# The README's first command, as an ordinary user. `run` runs this beside `trace` and `mandelbrot`.
set -e
as_user trace record --sample -o mandelbrot.fxt -- mandelbrot >/dev/null
as_user trace report mandelbrot.fxt | grep 'mandelbrot::iterations'
