"""The dashboard and the HTML report: one front end, in `static`, and the data that it reads."""
