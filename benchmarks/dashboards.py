"""How each dashboard is started, and what shows in its page that a chart is drawn."""

from typing import NamedTuple

PORT, TOKEN = 7860, "only-for-the-benchmark"


class Dashboard(NamedTuple):
    label: str
    tracker: str  # Whose environment and data it uses.
    command: str  # After `python`.
    path: str
    charts: str  # A CSS selector.
    has_lines: str  # This and the rest are JavaScript. The first two are about one `chart`.
    trials: str  # How many it draws.
    nudge: str = "0"  # What a user would have to do first.
    settings: str = ""  # Runs before the page's own scripts.

    @property
    def drawn(self):
        """Every chart in view has lines. It gives how many trials the first one draws."""
        return f"""() => {{
            {self.nudge};
            const inView = chart => chart.getBoundingClientRect().top < innerHeight;
            const charts = [...document.querySelectorAll("{self.charts}")].filter(inView), [chart] = charts;
            return chart && charts.every(chart => {self.has_lines}) && {{trials: {self.trials}}};
        }}"""


OURS = Dashboard(
    "resultstore",
    "resultstore",
    f"-m resultstore ui --no-browser --port {PORT}",
    f"/?token={TOKEN}",
    ".plot",
    "chart.ariaBusy == 'false' && !chart.textContent",
    r"(chart.parentNode.textContent.match(/Only the first ([\d,]+)/) ?? "
    r"document.querySelector('.summary').textContent.match(/([\d,]+)/))[1]",
)
OURS_ALL = OURS._replace(label="resultstore, drawing all", path=f"{OURS.path}#limit=2000")
PEERS = {
    "tensorboard": Dashboard(
        "TensorBoard",
        "tensorboardx",
        f"-m tensorboard.main --logdir . --host 127.0.0.1 --port {PORT}",
        "/?forceSVG=true#timeseries",  # With no GPU, its WebGL is emulated.
        "card-view",
        "chart.querySelector('.series-view > svg path[d*=L]')",
        "chart.querySelectorAll('.series-view > svg path[d*=L]').length / 2",  # Each is there smoothed and raw.
        # Past 500 runs it draws none until they are all ticked.
        "const [all, first] = document.querySelectorAll('runs-data-table input[type=checkbox]'); "
        "if (first && !first.checked) window.ticked ||= !all.click()",
    ),
    "trackio": Dashboard(
        "Trackio",
        "trackio",
        "-m trackio.cli show --project bench --host 127.0.0.1",
        "/?project=bench",
        ".plot-container",
        "chart.querySelector('canvas')",
        "document.querySelectorAll('.checkbox-list input:checked').length",
    ),
    "mlflow": Dashboard(
        "MLflow",
        "mlflow",
        f"-m mlflow server --backend-store-uri sqlite:///mlflow.db --host 127.0.0.1 --port {PORT} --workers 1",
        "/#/experiments/0/runs?compareRunsMode=CHART&workflowType=machine_learning",
        "[data-testid=experiment-view-compare-runs-card]",
        "chart.querySelector('.js-line')",
        "chart.querySelectorAll('.js-line').length / 2",
        # Its assistant would open, and animate while we wait.
        settings="localStorage['mlflow.assistant.fab.autoOpenedOnFirstLoad_v1'] = true",
    ),
}
