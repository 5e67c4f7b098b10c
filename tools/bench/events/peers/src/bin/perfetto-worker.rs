//! Perfetto's SDK, with a session in this process that keeps its trace in a ring.

use fxtrace_bench_worker::{long_text, serve, short_text};
use perfetto_sdk::heap_buffer::HeapBuffer;
use perfetto_sdk::pb_msg::{PbMsg, PbMsgWriter};
use perfetto_sdk::producer::{Backends, Producer, ProducerInitArgsBuilder};
use perfetto_sdk::protos::config::data_source_config::DataSourceConfig;
use perfetto_sdk::protos::config::trace_config::{
    TraceConfig, TraceConfigBufferConfig, TraceConfigDataSource,
};
use perfetto_sdk::protos::config::track_event::track_event_config::TrackEventConfig;
use perfetto_sdk::tracing_session::TracingSession;
use perfetto_sdk::track_event::{EventContext, TrackEvent, TrackEventDebugArg};
use perfetto_sdk::{scoped_track_event, track_event_categories, track_event_instant};

track_event_categories! { pub mod perfetto_te_ns { ("on", "", []), ("off", "", []), } }

fn config() -> Vec<u8> {
    let writer = PbMsgWriter::new();
    let heap = HeapBuffer::new(writer.stream_writer());
    let mut message = PbMsg::new(&writer).unwrap();
    TraceConfig { msg: &mut message }
        .set_buffers(|buffer: &mut TraceConfigBufferConfig| _ = buffer.set_size_kb(65536))
        .set_data_sources(|source: &mut TraceConfigDataSource| {
            source.set_config(|config: &mut DataSourceConfig| {
                config.set_name("track_event");
                config.set_track_event_config(|events: &mut TrackEventConfig| {
                    events.set_enabled_categories("on").set_disabled_categories("*");
                });
            });
        });
    message.finalize();
    let mut bytes = vec![0; writer.stream_writer().get_written_size()];
    heap.copy_into(&mut bytes);
    bytes
}

fn main() {
    let options = ProducerInitArgsBuilder::new().backends(Backends::IN_PROCESS);
    Producer::init(options.shmem_size_hint_kb(16384).build());
    TrackEvent::init();
    perfetto_te_ns::register().unwrap();
    let mut session = TracingSession::in_process().unwrap();
    session.setup(&config());
    session.start_blocking();
    serve(|case, round| {
        Some(match case {
            "off" => round.time(|_| {
                scoped_track_event!("off", "work");
            }),
            "span" => round.time(|_| {
                scoped_track_event!("on", "work");
            }),
            "arguments" => round.time(|n| {
                scoped_track_event!("on", "work", |event: &mut EventContext| {
                    event.add_debug_arg("n", TrackEventDebugArg::Uint64(n));
                    event.add_debug_arg("text", TrackEventDebugArg::String(short_text()));
                });
            }),
            "instant" => round.time(|_| track_event_instant!("on", "tick")),
            "long" => {
                let text = long_text();
                round.time(|_| {
                    scoped_track_event!("on", "work", |event: &mut EventContext| {
                        event.add_debug_arg("text", TrackEventDebugArg::String(&text));
                    });
                })
            }
            "tail" => round.time_tail(|_| track_event_instant!("on", "tick")),
            _ => return None,
        })
    });
    session.stop_blocking();
}
