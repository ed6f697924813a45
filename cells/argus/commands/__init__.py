"""`colony charter` and `colony receipts`. They import what they need only when they run."""
