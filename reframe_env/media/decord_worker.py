"""A script that runs decord and writes to stdout. To start quickly, it imports nothing of ours.

Arguments: a video, the seconds that any one step may take, and frame numbers. The output is a line
of JSON with the size and the frames' times, and then the RGB bytes of each frame asked for.
"""

import faulthandler
import json
import sys


def main(path: str, patience_s: str, *numbers: str) -> None:
    import decord

    def send(data: bytes) -> None:
        faulthandler.cancel_dump_traceback_later()  # a slow parent is not a hang
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()
        faulthandler.dump_traceback_later(float(patience_s), exit=True)

    # This ends even a loop in native code.
    faulthandler.dump_traceback_later(float(patience_s), exit=True)
    video = decord.VideoReader(path, num_threads=1)
    height, width, _ = video[0].shape
    times_s = [] if numbers else video.get_frame_timestamp(range(len(video)))[:, 0].tolist()
    send(json.dumps({"size": [width, height], "times_s": times_s}).encode() + b"\n")
    for number in numbers:
        send(video.get_batch([int(number)]).asnumpy().tobytes())


if __name__ == "__main__":
    main(*sys.argv[1:])
