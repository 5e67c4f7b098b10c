//! Reads one provider's buffer into its recordings.

use super::connection::ConnectionId;
use super::state::Engine;

/// The most that one provider may hold up the engine for. A buffer with every chunk full takes under
/// 140 turns, but a span that ends out of order costs as much as all the spans around it.
const MAX_TURNS: usize = 160;

impl Engine {
    /// Reads everything that a provider has written so far, however far behind its recordings are.
    /// Returns false if that was too much.
    pub(super) fn read_fully(&mut self, id: ConnectionId) -> bool {
        self.calibrate();
        let mark = self.providers.get(&id).map(|provider| provider.drain.mark());
        mark.is_none_or(|mark| (0..MAX_TURNS).any(|_| !self.read_turn(id, mark, true)))
    }

    /// Counts what [`Self::read_fully`] left as dropped, in the recordings that `will_miss_it`.
    pub(super) fn count_unread(&mut self, id: ConnectionId, will_miss_it: impl Fn(u32) -> bool) {
        let Some(provider) = self.providers.get_mut(&id) else { return };
        provider.drain.count_unread(
            &mut self.checker,
            self.calibration.now_ns(),
            |names, drained| {
                for recording in self.recordings.values_mut().filter(|it| will_miss_it(it.id)) {
                    recording.recorder.take(names, &drained, false);
                }
            },
        );
    }

    /// Returns whether the turn ended before `mark`. If not, `notes_time` tells the recordings so.
    pub(super) fn read_turn(&mut self, id: ConnectionId, mark: u64, notes_time: bool) -> bool {
        let Some(provider) = self.providers.get_mut(&id) else { return false };
        let waits = provider.waits;
        let has_more =
            provider.drain.read(mark, &mut self.checker, &self.calibration, |names, drained| {
                for recording in self.recordings.values_mut() {
                    let may_drop = !waits || recording.outputs.is_stalled();
                    recording.recorder.take(names, &drained, may_drop);
                }
            });
        if notes_time && !has_more {
            for recording in self.recordings.values_mut() {
                recording.recorder.note_read(provider.identity(), self.calibration.now_ns());
            }
        }
        has_more
    }
}
