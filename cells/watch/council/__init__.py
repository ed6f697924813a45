"""The watch's council. It judges flags and looks for their causes, within a budget. It sends no alerts."""
