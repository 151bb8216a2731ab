"""The demo's GIF names every view, and starts on a frame that has a prediction."""

import cv2
import numpy as np
import pytest
from PIL import Image, ImageSequence

from dreamzero_ros.schema.time import SECOND
from dreamzero_ros.sim.cameras import CAMERAS, HEIGHT, WIDTH
from dreamzero_ros.sim.gif import DemoGif

RATE = 10
START = 100 * SECOND
RED, GREEN, BLUE = (200, 0, 0), (0, 200, 0), (0, 0, 200)
YELLOW, CYAN, MAGENTA = (200, 200, 0), (0, 200, 200), (200, 0, 200)
SEEN = {"wrist": RED, "overhead": GREEN, "front": BLUE}
PREDICTED = {"wrist": YELLOW, "overhead": CYAN, "front": MAGENTA}


def images(colours):
    return {view: np.full((HEIGHT, WIDTH, 3), colours[view], np.uint8) for view in CAMERAS}


def canvas(colours):
    views = images(colours)
    top = np.hstack([views["wrist"], views["wrist"]])
    return np.vstack([top, np.hstack([views["overhead"], views["front"]])])


def time_of(index):
    return START + index * SECOND // RATE


def filmed(path, count, predicted_from):
    """Film `count` frames and return the GIF's. Frame i has a white bar that is i + 1 wide."""
    film = DemoGif("wave", RATE)
    for index in range(count):
        cameras = images(SEEN)
        cameras["front"][10:20, 10 : 11 + index] = 255
        film.add(time_of(index), cameras)
    if predicted_from is not None:
        film.predict(time_of(predicted_from), canvas(PREDICTED))
    film.save(path / "film.gif")
    with Image.open(path / "film.gif") as gif:
        return [np.array(frame.convert("RGB")) for frame in ImageSequence.Iterator(gif)]


def has_colour(image, colour):
    return abs(image.astype(int) - colour).max(axis=-1) < 20


def view_of(frame, colour):
    """Cut out the rectangle of the view that was filled with `colour`."""
    rows, columns = np.nonzero(has_colour(frame, colour))
    return frame[rows.min() : rows.max() + 1, columns.min() : columns.max() + 1]


def index_of(frame):
    return (view_of(frame, SEEN["front"])[15].min(axis=-1) > 220).sum() - 1


def shows_text(image, text):
    """Whether the image has this text in white, in OpenCV's plain font at the labels' size."""
    font = cv2.FONT_HERSHEY_SIMPLEX
    (width, height), below = cv2.getTextSize(text, font, 0.4, 1)
    lettering = np.zeros((height + below, width), np.uint8)
    cv2.putText(lettering, text, (0, height), font, 0.4, 255, 1, cv2.LINE_AA)
    whiteness = image.min(axis=-1)
    return cv2.matchTemplate(whiteness, lettering, cv2.TM_CCOEFF_NORMED).max() > 0.9


@pytest.mark.parametrize(("colours", "label"), [(SEEN, "{} camera"), (PREDICTED, "{}, predicted")])
def test_each_view_carries_its_own_name_in_every_frame(colours, label, tmp_path):
    frames = filmed(tmp_path, 3, predicted_from=0)
    assert len(frames) == 3
    for frame in frames:
        for view, colour in colours.items():
            image = view_of(frame, colour)
            assert [name for name in CAMERAS if shows_text(image, label.format(name))] == [view]


def test_it_starts_at_the_first_frame_that_has_a_prediction(tmp_path):
    frames = filmed(tmp_path, 6, predicted_from=2)
    assert [index_of(frame) for frame in frames] == [2, 3, 4, 5]
    for colour in (*SEEN.values(), *PREDICTED.values()):
        assert has_colour(frames[0], colour).sum() > 0.8 * HEIGHT * WIDTH


@pytest.mark.parametrize("predicted_from", [None, 9], ids=["none", "too late"])
def test_without_a_prediction_it_still_shows_the_cameras(predicted_from, tmp_path):
    frames = filmed(tmp_path, 3, predicted_from)
    assert [index_of(frame) for frame in frames] == [0, 1, 2]
    assert not has_colour(frames[-1], PREDICTED["wrist"]).any()
