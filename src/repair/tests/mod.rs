mod interruptions;
mod random_histories;
