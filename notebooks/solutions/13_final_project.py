import csv

from labutils.course import tf

AUTO = tf.data.AUTOTUNE
PHOTO, CROP, SIZE = 512, 448, 28
BRIGHTNESS, CONTRAST = 20, (0.7, 1.3)
TEST, BATCH = 192, 32


def my_job(folder, model, epochs):
    with open(folder / "labels.csv") as file:  # once, and not once for each photo
        digits = {row["file"]: int(row["digit"]) for row in csv.DictReader(file)}
    names = sorted(digits)  # a fixed order, so that take and skip part the photos in one way
    paths = [str(folder / "photos" / name) for name in names]
    files = tf.data.Dataset.from_tensor_slices((paths, [digits[name] for name in names]))
    small = PHOTO * SIZE // CROP  # 28 out of 32 pixels show what 448 out of 512 did

    def load(path, digit):
        photo = tf.io.decode_jpeg(tf.io.read_file(path))
        return tf.image.resize(photo, (small, small), antialias=True), digit

    def augment(photo, digit):
        photo = tf.image.random_brightness(photo, BRIGHTNESS)
        photo = tf.image.random_contrast(photo, *CONTRAST)
        return tf.image.random_crop(photo, (SIZE, SIZE, 3)), digit

    def middle(photo, digit):
        return tf.image.central_crop(photo, CROP / PHOTO), digit

    # Split the names, do once what never changes, and only then shuffle and augment.
    test, training = (part.map(load, AUTO).cache() for part in (files.take(TEST), files.skip(TEST)))
    test = test.map(middle).batch(BATCH)
    training = training.shuffle(len(paths)).map(augment, AUTO).batch(BATCH).prefetch(AUTO)
    model.fit(training, validation_data=test, epochs=epochs, shuffle=False, verbose=0)
