"""The front end that the dashboard and the HTML report share, and the data that it reads."""
