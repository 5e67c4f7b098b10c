//! A tokio echo server and its clients, on loopback, with some work for each message.

use std::hint::black_box;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

#[inline(never)]
fn digest(seed: u64) -> u64 {
    let mut words: Vec<_> = (0..400).map(|index| format!("{:x}", seed ^ (index * 7919))).collect();
    words.sort();
    black_box(words).len() as u64 + seed
}

async fn serve(mut stream: TcpStream) -> std::io::Result<()> {
    loop {
        let seed = stream.read_u64().await?;
        stream.write_u64(digest(seed)).await?;
    }
}

async fn ask(mut stream: TcpStream) -> std::io::Result<()> {
    for seed in 0..2000 {
        stream.write_u64(seed).await?;
        stream.read_u64().await?;
    }
    Ok(())
}

fn main() -> std::io::Result<()> {
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_io().build()?;
    runtime.block_on(async {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let mut clients = Vec::new();
        for _ in 0..8 {
            clients.push(tokio::spawn(ask(TcpStream::connect(listener.local_addr()?).await?)));
            tokio::spawn(serve(listener.accept().await?.0));
        }
        for client in clients {
            client.await??;
        }
        Ok(())
    })
}
