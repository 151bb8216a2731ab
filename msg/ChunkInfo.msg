# How an ActionChunk was made. The policy node publishes it right after the chunk.
uint8 VERSION=1

# The stamp is when the chunk was published.
std_msgs/Header header
uint64 episode_id
uint32 sequence

# The age by then of the newest image that it was made from, in seconds. The oldest camera counts.
float64 image_age
# How the model is held, such as "resident, exact" or "offload+fp8, quantized".
string plan
