"""tf.data as the TensorFlow model garden writes it: only the crop is decoded, and the resize has no antialiasing."""

from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from benchmarks.job import EVAL_RESIZE, MEAN, SIZE, STD, Job


def setups(job: Job) -> list[dict[str, Any]]:
    decoders = [{}] if job.png else [{"fast_dct": False}, {"fast_dct": True}]
    return [decoder | {"normalize_batches": late} for decoder in decoders for late in (False, True)]


def batches(job: Job, normalize_batches: bool, fast_dct: bool = False) -> Iterator[Any]:
    tf.config.set_visible_devices([], "GPU")
    tf.config.threading.set_intra_op_parallelism_threads(1)

    def normalize(images: Any, labels: Any) -> tuple[Any, Any]:
        # Spelled out along a row, since broadcasting over three channels is slow.
        scale = tf.constant([[1 / (255 * std) for std in STD]] * SIZE)
        return images * scale - tf.constant([[mean / std for mean, std in zip(MEAN, STD, strict=True)]] * SIZE), labels

    def load(path: Any, label: Any) -> tuple[Any, Any]:
        data = tf.io.read_file(path)
        whole = tf.io.decode_png(data, channels=3) if job.png else None  # it cannot decode only a part
        shape = tf.io.extract_jpeg_shape(data) if whole is None else tf.shape(whole)
        if job.train:
            corner, size, _ = tf.image.sample_distorted_bounding_box(
                shape,
                tf.zeros([0, 0, 4]),
                min_object_covered=0,
                aspect_ratio_range=(3 / 4, 4 / 3),
                area_range=(0.08, 1),
                max_attempts=10,
                use_image_if_no_bounding_boxes=True,
            )
            window = tf.concat([corner[:2], size[:2]], 0)
        else:
            side = tf.reduce_min(shape[:2]) * SIZE // EVAL_RESIZE
            window = tf.concat([(shape[:2] - side) // 2, [side, side]], 0)
        if whole is None:
            options = {"dct_method": "INTEGER_FAST" if fast_dct else "INTEGER_ACCURATE"}
            image = tf.io.decode_and_crop_jpeg(data, window, channels=3, fancy_upscaling=not fast_dct, **options)
        else:
            image = tf.slice(whole, [window[0], window[1], 0], [window[2], window[3], 3])
        image = tf.image.resize(tf.image.random_flip_left_right(image) if job.train else image, (SIZE, SIZE))
        return (image, label) if normalize_batches else normalize(image, label)

    data = tf.data.Dataset.from_tensor_slices(job.files())
    data = (data.shuffle(len(data)) if job.train else data).repeat()
    data = data.map(load, num_parallel_calls=job.threads, deterministic=False).batch(job.batch, drop_remainder=True)
    data = data.map(normalize, num_parallel_calls=job.threads) if normalize_batches else data
    options = tf.data.Options()
    options.threading.private_threadpool_size, options.threading.max_intra_op_parallelism = job.threads, 1
    for images, _ in data.prefetch(2).with_options(options):
        yield images
