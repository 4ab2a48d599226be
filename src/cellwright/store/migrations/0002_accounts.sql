-- The Colab account that a connection has switched to, which has to outlast a daemon.
CREATE TABLE chosen_accounts (
    connection TEXT PRIMARY KEY,
    account TEXT NOT NULL
);
