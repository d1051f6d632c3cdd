"""What people call their columns, as `plain_name` gives it."""

PATHS = ("path", "file", "filename", "filepath", "image", "imagepath", "imagename", "img", "imgpath")
IDS = ("url", "imageurl", "id", "imageid", "imgid")
LABELS = ("label", "labels", "class", "target", "category", "classname", "classid", "labelid", "labelname")
TEXTS = ("", "caption", "text", "description", "url")
NO_LABELS = (*TEXTS, "id", "index", "split")
# One of these is no label even when it is the only other column.
UNRELATED = (
    *("width", "height", "w", "h", "channels", "bytes", "filesize", "imagewidth", "imageheight", "format"),
    *("fold", "kfold", "set", "subset", "partition", "istrain", "isvalid", "weight", "sampleweight", "license"),
    *("date", "time", "timestamp", "hash", "md5", "sha1", "sha256", "uuid", "key", "idx", "imageid", "patientid"),
    *("prompt", "captions", "alt", "alttext", "title", "comment", "notes", "mask", "maskpath", "unnamed:0"),
)
KNOWN = frozenset((*PATHS, *IDS, *LABELS))
