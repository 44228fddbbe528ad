//! Frames over a daemon's WebSocket.

use actix_ws::{AggregatedMessage, AggregatedMessageStream, MessageStream, Session};
use manyseal_wire::{
    DaemonToHost, HEARTBEAT_INTERVAL, HEARTBEAT_TIMEOUT, HostToDaemon, MAX_DAEMON_FRAME_LEN,
};
use tokio::time::timeout;

use crate::relay::RelayError;

pub(super) struct DaemonSocket {
    sink: Session,
    stream: AggregatedMessageStream,
}

impl DaemonSocket {
    pub(super) fn new(sink: Session, stream: MessageStream) -> Self {
        let stream = stream
            .max_frame_size(MAX_DAEMON_FRAME_LEN)
            .aggregate_continuations()
            .max_continuation_size(MAX_DAEMON_FRAME_LEN);
        Self { sink, stream }
    }

    /// Returns a second handle for writing to the same WebSocket.
    pub(super) fn clone_sink(&self) -> Session {
        self.sink.clone()
    }

    /// Sends `frame`, in several parts if it is longer than [`MAX_DAEMON_FRAME_LEN`].
    pub(super) async fn send_frame(&mut self, frame: &HostToDaemon) -> Result<(), RelayError> {
        let encoded = manyseal_wire::encode_frame(frame);
        if encoded.len() <= MAX_DAEMON_FRAME_LEN {
            return self.send_message(encoded).await;
        }
        for part in manyseal_wire::encode_fragments(frame, HostToDaemon::Fragment) {
            self.send_message(part).await?;
        }
        Ok(())
    }

    async fn send_message(&mut self, message: Vec<u8>) -> Result<(), RelayError> {
        let result = timeout(HEARTBEAT_TIMEOUT, self.sink.binary(message)).await;
        Ok(result.map_err(|_| RelayError::WriteTimeout)??)
    }

    /// Waits for the next frame. Ignores pings, because heartbeats keep the connection alive.
    pub(super) async fn receive_frame(&mut self) -> Result<DaemonToHost, RelayError> {
        loop {
            match self.stream.recv().await.transpose()? {
                Some(AggregatedMessage::Binary(frame)) => {
                    return Ok(manyseal_wire::decode_frame(&frame)?);
                }
                Some(AggregatedMessage::Ping(_) | AggregatedMessage::Pong(_)) => {}
                Some(AggregatedMessage::Text(_)) => return Err(RelayError::TextMessage),
                Some(AggregatedMessage::Close(_)) | None => {
                    return Err(RelayError::ConnectionClosed);
                }
            }
        }
    }

    pub(super) async fn close(self) {
        timeout(HEARTBEAT_INTERVAL, self.sink.close(None)).await.ok();
    }
}
