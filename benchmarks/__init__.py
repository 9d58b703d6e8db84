"""Speed, memory and alert quality of streamrcf, compared with other tools."""
