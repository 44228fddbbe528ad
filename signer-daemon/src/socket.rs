//! Frames over a WebSocket to the host.

use anyhow::{Context, bail, ensure};
use bytes::BytesMut;
use futures_util::{SinkExt, StreamExt};
use manyseal_wire::{DaemonToHost, HEARTBEAT_TIMEOUT, HostToDaemon, MAX_FRAME_LEN};
use serde::de::DeserializeOwned;
use tokio::{net::TcpStream, time};
use tokio_tungstenite::{
    MaybeTlsStream, WebSocketStream,
    tungstenite::{Message, protocol::WebSocketConfig},
};

use crate::HostRoute;

pub(crate) struct HostSocket {
    stream: WebSocketStream<MaybeTlsStream<TcpStream>>,
    /// The parts received so far of a fragmented frame.
    partial_frame: BytesMut,
}

pub(crate) fn build_runtime() -> std::io::Result<tokio::runtime::Runtime> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()
}

impl HostSocket {
    pub(crate) async fn open(route: &HostRoute) -> anyhow::Result<Self> {
        let limit = Some(MAX_FRAME_LEN);
        let config = WebSocketConfig::default().max_message_size(limit).max_frame_size(limit);
        // The library zeroes the whole read buffer before every read, so the buffer is kept small.
        let config = Some(config.read_buffer_size(16 << 10));
        let handshake = async {
            let stream = route.open_tcp_stream().await?;
            anyhow::Ok(
                tokio_tungstenite::client_async_tls_with_config(
                    route.format_relay_url(),
                    stream,
                    config,
                    route.build_tls_connector()?,
                )
                .await?,
            )
        };
        let (stream, _) = time::timeout(HEARTBEAT_TIMEOUT, handshake)
            .await
            .ok()
            .context("the connection attempt timed out")??;
        Ok(Self { stream, partial_frame: BytesMut::new() })
    }

    /// Receives one message, and returns `None` if it completes no frame. This is cancel-safe.
    pub(crate) async fn receive_frame(&mut self) -> anyhow::Result<Option<HostToDaemon>> {
        let frame = match self.stream.next().await.transpose()? {
            Some(Message::Binary(frame)) => manyseal_wire::decode_frame(&frame)?,
            Some(Message::Close(_)) | None => bail!("the host closed the connection"),
            Some(_) => return Ok(None),
        };
        match frame {
            HostToDaemon::Fragment(part) => reassemble_message(&mut self.partial_frame, &part),
            complete_frame => Ok(Some(complete_frame)),
        }
    }

    /// Waits for the next complete frame. Fails if no message arrives within the timeout.
    pub(crate) async fn wait_for_frame(&mut self) -> anyhow::Result<HostToDaemon> {
        loop {
            if let Some(frame) = time::timeout(HEARTBEAT_TIMEOUT, self.receive_frame())
                .await
                .ok()
                .context("the host sent no frame within the heartbeat timeout")??
            {
                return Ok(frame);
            }
        }
    }

    pub(crate) async fn send_frames(
        &mut self,
        frames: impl IntoIterator<Item = DaemonToHost>,
    ) -> anyhow::Result<()> {
        let send = async {
            for frame in frames {
                self.stream.feed(Message::binary(manyseal_wire::encode_frame(&frame))).await?;
            }
            self.stream.flush().await
        };
        Ok(time::timeout(HEARTBEAT_TIMEOUT * 4, send)
            .await
            .ok()
            .context("sending to the host timed out")??)
    }
}

/// Appends `part` to `buffer`, and returns the message if it is now complete.
pub(crate) fn reassemble_message<T: DeserializeOwned>(
    buffer: &mut BytesMut,
    part: &[u8],
) -> anyhow::Result<Option<T>> {
    buffer.extend_from_slice(part);
    let message = manyseal_wire::read_delimited(buffer)?;
    // If many requests were buffered together, the last one's `first_seen` would be long before its
    // owner was notified.
    ensure!(
        message.is_none() || std::mem::take(buffer).is_empty(),
        "the host sent data beyond the end of a fragmented message"
    );
    Ok(message)
}
