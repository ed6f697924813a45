"""A bridge to Telegram, on the Bot API."""
