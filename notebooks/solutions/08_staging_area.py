def take_all(sess, get, size):
    batches = []
    while sess.run(size) > 0:
        batches.append(sess.run(get))
    return batches


def staged_epoch(batches, ahead, put, step):
    for batch in batches[:ahead]:
        put(batch)
    for later in range(ahead, ahead + len(batches)):
        step(batches[later] if later < len(batches) else None)


def staged_rate(plain_rate, batch_size, copy_seconds):
    compute_seconds = batch_size / plain_rate - copy_seconds
    return batch_size / max(copy_seconds, compute_seconds)
