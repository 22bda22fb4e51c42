use tokio::sync::Semaphore;

/// A flood of logins then takes two cores at most, and waits within the limit on connections.
static TURNS: Semaphore = Semaphore::const_new(2);

/// Runs slow work, such as hashing a password, off the worker. It is `None` if the work panics or the broker stops.
pub async fn compute<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Option<T> {
    let turn = TURNS.acquire().await;
    tokio::task::spawn_blocking(move || (work(), drop(turn)).0).await.ok()
}
