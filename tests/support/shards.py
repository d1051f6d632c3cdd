"""One small data set, as webdataset, TensorFlow and pyarrow write it."""

import functools
import io
import json
import tarfile

import numpy as np

import gpuloader as gl
from support import jpegs
from support.reference import upright

COUNT, PER_SHARD, PER_GROUP = 48, 12, 6
CLASSES = "tench", "goldfish", "shark", "ray", "hen"
KINDS = "tar", "tgz", "tfrecord", "tfrecord.gz", "parquet"


@functools.cache
def image(row):
    # Padding makes images outweigh the formats' own bytes, as real ones do.
    return jpegs.encode(jpegs.picture(24 + row % 7, 40 - row % 5, row)) + np.random.default_rng(row).bytes(20_000)


def pixels(row):
    return upright(io.BytesIO(image(row)))


def caption(row):
    return f"bild {row} é猫"


def write_tar(path, samples):
    import webdataset

    with webdataset.TarWriter(str(path), compress=path.suffix == ".tgz") as writer:
        for sample in samples:
            writer.write(sample)


def tar_bytes(members):
    """Of exactly these names, in this order."""
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w") as archive:
        for name, data in members.items() if isinstance(members, dict) else members:
            (info := tarfile.TarInfo(name)).size = len(data)
            archive.addfile(info, io.BytesIO(data))
    return file.getvalue()


def write_tfrecord(path, records):
    """A record is a dict of lists, or its bytes."""
    import tensorflow as tf

    def feature(values):
        if values and isinstance(values[0], bytes):
            return tf.train.Feature(bytes_list=tf.train.BytesList(value=values))
        if values and isinstance(values[0], float):
            return tf.train.Feature(float_list=tf.train.FloatList(value=values))
        return tf.train.Feature(int64_list=tf.train.Int64List(value=values))

    with tf.io.TFRecordWriter(str(path), "GZIP" if path.suffix == ".gz" else "") as writer:
        for record in records:
            if isinstance(record, dict):
                features = tf.train.Features(feature={name: feature(values) for name, values in record.items()})
                record = tf.train.Example(features=features).SerializeToString(deterministic=True)
            writer.write(record)


def write_parquet(path, rows, **options):
    import pyarrow as pa
    import pyarrow.parquet as pq

    features = {"image": {"_type": "Image"}, "label": {"names": CLASSES, "_type": "ClassLabel"}}
    table = pa.Table.from_pylist(rows, metadata={"huggingface": json.dumps({"info": {"features": features}})})
    pq.write_table(table, path, row_group_size=PER_GROUP, **options)


def tar_sample(row):
    return {"__key__": f"part/{row:04}", "jpg": image(row), "cls": row % 5, "txt": caption(row)}


def example(row):
    return {"image/encoded": [image(row)], "image/class/label": [row % 5], "txt": [caption(row).encode()]}


def parquet_row(row):
    return {"image": {"bytes": image(row), "path": f"{row}.jpg"}, "label": row % 5, "txt": caption(row)}


_WRITERS = {
    "tar": (write_tar, tar_sample, gl.webdataset),
    "tgz": (write_tar, tar_sample, gl.webdataset),
    "tfrecord": (write_tfrecord, example, gl.tfrecord),
    "tfrecord.gz": (write_tfrecord, example, gl.tfrecord),
    "parquet": (write_parquet, parquet_row, gl.parquet),
}


def write(path, kind, rows):
    writer, record, _ = _WRITERS[kind]
    writer(path, list(map(record, rows)))


def write_all(folder):
    for kind in KINDS:
        (folder / kind).mkdir()
        for shard, first in enumerate(range(0, COUNT, PER_SHARD)):
            write(folder / kind / f"train-{shard:03}.{kind}", kind, range(first, first + PER_SHARD))
    return folder


def source(kind, path, **options):
    return _WRITERS[kind][2](path, **options)


def cropped(pipeline):
    return pipeline.map(gl.decode(), gl.center_crop(16))


def causes(pipeline):
    """The error of each row that has one."""
    found = {}
    for row in range(pipeline.cardinality):
        try:
            list(gl.Loader(cropped(pipeline.skip(row).take(1)), "cpu"))
        except gl.SampleError as error:
            found[error.index] = str(error)
    return found
