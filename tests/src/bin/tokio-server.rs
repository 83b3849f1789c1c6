//! A workload: answers HTTP requests at the address in its argument, on tokio's thread pool.

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

fn main() -> std::io::Result<()> {
    tokio::runtime::Runtime::new()?.block_on(async {
        let listener = TcpListener::bind(std::env::args().nth(1).expect("an address")).await?;
        loop {
            tokio::spawn(answer(listener.accept().await?.0));
        }
    })
}

async fn answer(mut client: TcpStream) -> std::io::Result<()> {
    let mut request = [0; 4096];
    while let length @ 1.. = client.read(&mut request).await? {
        let body = String::from_utf8_lossy(&request[..length]).to_uppercase();
        client
            .write_all(
                format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{body}", body.len())
                    .as_bytes(),
            )
            .await?;
    }
    Ok(())
}
